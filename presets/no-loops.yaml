description: Breaks repeats with DRY, which leaves ordinary words alone, and bans any long one.
do_sample: true
temperature: 0.7
top_k: 40
top_p: 0.9
dry_multiplier: 0.8
no_repeat_ngram_size: 16
