"""Clients for the sites that hold a repository's issues and pull requests: GitHub and Gitea."""
