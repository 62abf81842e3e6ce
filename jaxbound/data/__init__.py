"""Tables, domains, references and features: parsed and checked once."""
