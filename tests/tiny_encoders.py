"""Each architecture as a small random checkpoint, saved as transformers saves it."""

import torch
import transformers

_WAVEFORM = {
    "hidden_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "conv_dim": [12] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
_LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_BUCKETS = {"num_buckets": 16, "max_bucket_distance": 30}
ARCHITECTURES = {
    "wav2vec2": ("Wav2Vec2ForPreTraining", _WAVEFORM),
    "mms": ("Wav2Vec2Model", _WAVEFORM | _LARGE | {"num_attention_heads": 3}),
    "mms-with-adapters": ("Wav2Vec2ForCTC", _WAVEFORM | _LARGE | {"adapter_attn_dim": 5}),
    "wavlm": ("WavLMModel", _WAVEFORM | _BUCKETS),
    "wavlm-large": ("WavLMModel", _WAVEFORM | _BUCKETS | _LARGE),
    "hubert": ("HubertModel", _WAVEFORM | {"feat_proj_layer_norm": False, "num_conv_pos_embeddings": 15}),
    "hubert-batch-norm": ("HubertModel", _WAVEFORM | {"conv_pos_batch_norm": True}),
    "whisper": (
        "WhisperForConditionalGeneration",
        {"d_model": 24, "encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 40}
        | {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8},
    ),
}


def save_tiny_encoder(name, folder):
    class_name, settings = ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings))
    with torch.no_grad():  # biases start at 0 and gains at 1, which would hide a mix-up among them
        for tensor in [*model.parameters(), *(b for b in model.buffers() if b.is_floating_point())]:
            tensor.add_(0.1 * torch.randn_like(tensor))
    model.save_pretrained(folder)
    return folder
