"""A table becomes batches: sampling, decoding, augmentation."""
