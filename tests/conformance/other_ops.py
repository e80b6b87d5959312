"""For each op that has no OpInfo, a test that compares its values with an independent oracle."""

_OPS_OF_TESTS = {
    "attention::causal_with_grouped_heads": "attention",
    "attention::paged_sequences_of_unequal_lengths": "paged_attention",
    "complex::real_and_imag_are_views": "imag",
    "conversion::copy_converts_and_broadcasts_into_any_layout": "copy_",
    "convolution::a_deformable_convolution_with_a_quantized_weight": "qdeform_conv_woq",
    "convolution::deformation_and_uneven_padding_are_as_in_onnx": "deform_conv",
    "convolution::quantized_weights": """
        qconv_woq qconv1d_woq qconv2d_woq qconv3d_woq qconv_transpose_woq qconv_transpose1d_woq
        qconv_transpose2d_woq qconv_transpose3d_woq
    """,
    "einops::rearrange_is_a_view_where_it_can_be": "rearrange",
    "einsum::contract_scales_and_adds": "contract",
    "elementwise::swiglu": "swiglu",
    "hashes::digests": "hash_64 hash_128 hash_256",
    "hashes::hash_lanes": "hash_lanes",
    "moe::layouts": "routed_experts",
    "moe::the_layer": "moe",
    "moe_oracles::onnx_runtime_quantized": "qmoe_woq",
    "movement_members::copies": "fill_diagonal",
    "movement_members::in_place_forms_write_through_a_view": "fill_diagonal_",
    "movement_members::shrink_is_a_view_of_the_ranges": "shrink",
    "norm::add_layer_norm_with_every_option": "add_layer_norm",
    "norm::add_rms_norm_with_every_option": "add_rms_norm",
    "norm::rms_and_gated_norms_are_transformers": "gated_rms_norm",
    "pointwise_floats::float32_in_every_form": """
        fast_gelu quick_gelu snake snake_ softcap_logits softcap_logits_
    """,
    "pointwise_floats::gated_activations": "geglu reglu",
    "qlinear::products_agree_with_onnx_runtime": "qlinear_woq",
    "quantize::dynamic_quantize_equals_onnx_runtime": "dynamic_quantize",
    "quantize::every_code_type_equals_the_reference": "quantize quantize_ quantize_dequantize",
    "quantize_to_scheme::bytes_are_those_of_gguf": "quantize_to_scheme",
    "quantized_tensor::a_k_by_n_weight_is_decoded_in_panels": "qmatmul_woq",
    "quantized_tensor::out_may_overlap_x_or_the_scales": "qlinear_woq_ qmatmul_woq_",
    "random::random_fills_the_whole_range_by_default": "random_",
    "rotary::scalings_agree_with_transformers": "rotary_embedding",
    "rotary_packed::mrope_agrees_with_onnx_runtime": """
        mrope_rotary_embedding mrope_rotary_embedding_varlen
    """,
    "rotary_packed::random_packings": "rotary_embedding_varlen",
    "scaled_mm::it_agrees_with_pytorch": "scaled_mm",
    "signals::resample": "resample",
    "state_space::random_slots_and_lengths": "causal_conv_update ssd_update",
    "unfolding::the_order_is_that_of_pytorch": "fold",
}
VALUE_TESTS = {
    op: "tests/ops/test_{}.py::test_{}".format(*test.split("::"))
    for test, ops in _OPS_OF_TESTS.items()
    for op in ops.split()
}
