# The default recipe with neutral as a sixth class. Prepare the source with --classes all.
data.classes: [anger, disgust, fear, happy, neutral, sadness]
