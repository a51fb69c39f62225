"""From runs.csv to statistics and tables."""
