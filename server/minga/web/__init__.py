"""HTTP routes for clients, the API and the site."""
