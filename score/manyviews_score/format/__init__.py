"""What training and production must do identically: records, tokens and aggregation."""
