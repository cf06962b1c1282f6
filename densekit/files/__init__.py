"""Box files: CSV and COCO JSON."""
