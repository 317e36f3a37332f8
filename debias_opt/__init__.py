"""Better decisions and honest objective values for models with noisy costs."""
