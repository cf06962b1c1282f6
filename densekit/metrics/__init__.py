"""Scores for detections: COCO's, the papers' and CrowdHuman's."""
