"""Commands that speak to the servers themselves, through the API server."""
