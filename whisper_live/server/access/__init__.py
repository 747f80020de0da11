"""Who may use the server: origins, API keys and the rate limit."""
