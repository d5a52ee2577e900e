"""The real detector architectures, built small from their configs, with random weights."""

import string

import pytest

VOCABULARY = ["seat", "back", "##rest", "leg", "arm", "tail", "fin"]


def build_bert_tokenizer():
    """Build a tokenizer with BERT's special token ids, which Grounding DINO uses to find the ends of labels."""
    from transformers import BertTokenizer

    tokens = [f"[unused{index}]" for index in range(1030)] + VOCABULARY
    for index, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}.items():
        tokens[index] = token
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def build_grounding_dino_config(model_type):
    import transformers

    tokenizer = build_bert_tokenizer()
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    swin = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2, "out_indices": [2, 3, 4]}
    config = transformers.AutoConfig.for_model(
        model_type,
        backbone_config={"model_type": "swin", **swin},
        text_config={"model_type": "bert", "vocab_size": len(tokenizer), **layers},
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=20,
        max_text_len=32,
    )
    images = transformers.GroundingDinoImageProcessorPil(size={"shortest_edge": 128, "longest_edge": 128})
    return config, transformers.GroundingDinoProcessor(images, tokenizer)


def build_owlv2_config():
    import transformers

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.CLIPTokenizer(vocab=vocab, merges=[], pad_token="!", model_max_length=16)
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    special = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.Owlv2Config(
        text_config={"vocab_size": len(tokens), **special, **layers},
        vision_config={"image_size": 64, "patch_size": 16, **layers},
        projection_dim=16,
        initializer_factor=0.02,
    )
    images = transformers.Owlv2ImageProcessorPil(size={"height": 64, "width": 64})
    return config, transformers.Owlv2Processor(images, tokenizer)


@pytest.fixture(scope="session")
def small_detector(tmp_path_factory):
    """Return a function that gives the directory of a saved model of the named type."""
    import torch
    from transformers import AutoModelForZeroShotObjectDetection

    root = tmp_path_factory.mktemp("detectors")

    def get_model_directory(model_type):
        if not (root / model_type).exists():
            config, processor = (
                build_owlv2_config() if model_type == "owlv2" else build_grounding_dino_config(model_type)
            )
            torch.manual_seed(0)
            model = AutoModelForZeroShotObjectDetection.from_config(config)
            if model_type == "mm-grounding-dino":  # its initial bias suppresses all detections
                for head in model.class_embed:
                    torch.nn.init.zeros_(head.bias)
            model.save_pretrained(root / model_type)
            processor.save_pretrained(root / model_type)
        return str(root / model_type)

    return get_model_directory
