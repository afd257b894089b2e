description: Discourages repeated phrases with the DRY penalty, and bans any repeat of 16 tokens.
do_sample: true
temperature: 0.7
top_k: 40
top_p: 0.9
dry_multiplier: 0.8
no_repeat_ngram_size: 16
