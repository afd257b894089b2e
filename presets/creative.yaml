description: Wider and more surprising choices, for stories and ideas.
do_sample: true
temperature: 1.1
top_k: 100
top_p: 0.95
repetition_penalty: 1.05
