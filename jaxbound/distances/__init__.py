"""Each distance's interval: two samples and a budget of δ in, both bounds out."""
