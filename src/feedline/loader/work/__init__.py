"""What has to be done for a batch, for each kind of dataset. Where and when it is done is up to an engine."""
