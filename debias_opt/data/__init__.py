"""What the user knows about the costs: estimates, noise, samples and labels."""
