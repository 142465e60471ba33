//! What a filter means, independent of the device that runs it.
