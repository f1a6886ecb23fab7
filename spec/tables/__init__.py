"""The definitions of custom tables, and the reading of CSV files into their rows."""
