description: Some variety, without unlikely words. Good for most chats.
do_sample: true
temperature: 0.7
top_k: 40
top_p: 0.9
