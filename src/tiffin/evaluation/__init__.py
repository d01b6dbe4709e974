"""kNN, probes, fine-tuning, segmentation and their metrics."""
