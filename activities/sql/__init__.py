"""`sql.query` and `sql.execute`."""
