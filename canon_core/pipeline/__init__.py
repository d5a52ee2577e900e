"""Take an asset from its input files to its outputs and its report record. Start at `process_asset`."""
