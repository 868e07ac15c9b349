"""What the clusters are like: the numbers behind descriptions and figures."""
