#!/bin/sh
# Make a git repository of the sample project: sh examples/make-repo.sh [FOLDER]
# The example graphs look for it in examples/repo, which is the default.
set -eu
here=$(dirname -- "$0")
repo=${1:-$here/repo}

if [ -e "$repo" ]; then
    echo "$repo exists already; use it as it is, or delete it to start again" >&2
    exit 1
fi
cp -R -- "$here/project" "$repo"
git -C "$repo" init --quiet
git -C "$repo" add --all
git -C "$repo" -c user.name=Example -c user.email=example@example.org \
    commit --quiet --no-gpg-sign --message="Parse durations"
echo "made $repo"
