"""A cluster's history as it lies in a bucket: the names and formats of its objects.

cluster.json                       whose prefix this is (`owner.py`)
topics/TOPIC_ID/INDEX/manifest     a partition's chain of pieces (`manifest.py`, `chain.py`)
topics/TOPIC_ID/INDEX/*.piece      batches, and their index (`piece.py`)
topics/TOPIC_ID/INDEX/*.page       an older stretch of the chain
"""
