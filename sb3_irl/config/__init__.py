"""Options as frozen, typed values. Nothing here needs torch."""
