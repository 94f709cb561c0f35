"""What a run turns into: summaries, maps, predictions, reports and exports."""
