"""The page of `retinue ui`: the reports' templates, kept up to date, with forms for actions."""
