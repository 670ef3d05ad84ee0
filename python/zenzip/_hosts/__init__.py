"""What zenzip knows of the programs that it runs inside: servers, reloaders and green threads."""
