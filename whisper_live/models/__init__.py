"""Finding, downloading and reading models, and a folder for each family of them."""
