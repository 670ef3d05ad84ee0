"""One module for each command. `zenzip.cli.program` lists them."""
