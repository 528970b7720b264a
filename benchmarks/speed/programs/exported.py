"""`exported.py FILE.onnx FOLDER` prints each file's label as JSON. Beside the decoder it needs only onnxruntime."""

import json
import sys

import onnxruntime
from reading import first_files, read

session = onnxruntime.InferenceSession(sys.argv[1])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
labels = {
    file.name: classes[session.run(["probabilities"], {"waveform": read(file)})[0].argmax()]
    for file in first_files(sys.argv[2])
}
print(json.dumps({"labels": labels}))
