"""An S3 server: moto, in a process of its own."""
