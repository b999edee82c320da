"""Converting JSON Schemas, limiting their cost, and validating values against them."""
