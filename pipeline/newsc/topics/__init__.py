"""What users see of a model's clusters: lasting ids, descriptions and names."""
