"""`report.html`: one page that says how good a run, a sweep or some predictions are, made from finished files."""
