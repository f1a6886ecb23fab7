"""Values, errors, declarations, and the languages: read, validate, compile."""
