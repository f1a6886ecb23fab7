"""An order service: a saga inside FastAPI, which a Flask application also calls."""
