"""`http.request`, and what other families that speak HTTP share with it."""
