"""Text, CSV and HTML reports on data, submissions and studies."""
