"""What the runtime calls: any broker, with retries, checksums and values of any size."""
