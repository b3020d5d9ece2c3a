# DINOv2's keys and default values. Keys marked "ours" do not exist there; some are named as in DINOv3.
plugins: []  # ours: modules with a register(registry) function
MODEL:
  META_ARCHITECTURE: SSLMetaArch  # ours
  WEIGHTS: ""  # the stage before: its output folder, a checkpoint or a teacher export
dino:
  loss_weight: 1.0
  koleo_loss_weight: 0.1
  head_n_prototypes: 65536
  head_bottleneck_dim: 256
  head_nlayers: 3
  head_hidden_dim: 2048
  head_unit_prototypes: true  # ours: false gives plain prototype layers
ibot:
  loss_weight: 1.0
  mask_sample_probability: 0.5
  mask_ratio_min_max: [0.1, 0.5]
  forced_tokens: true  # ours: false leaves the tokens that a plugin hides to that plugin's loss alone
  separate_head: false
  head_n_prototypes: 65536
  head_bottleneck_dim: 256
  head_nlayers: 3
  head_hidden_dim: 2048
  head_unit_prototypes: true  # ours
train:
  batch_size_per_gpu: 64
  dataset_path: ""  # a folder of images or of shards, or one of DINOv2's dataset strings
  output_dir: .
  seed: 0
  num_workers: 10
  OFFICIAL_EPOCH_LENGTH: 1250  # the steps of one "epoch"
  centering: centering  # or sinkhorn_knopp
  precision: auto  # ours: fp32, bf16, or auto for bf16 on a GPU and fp32 on a CPU
  fsdp: false  # ours: shard weights, gradients and optimiser over the ranks, and save distributed checkpoints
  activation_checkpointing: false  # ours: recompute each block in the backward pass
  compile: false  # ours: torch.compile each block
student:
  pretrained_weights: ""  # a backbone to start from: a file, a run's folder, a hub id or a timm name
  arch: vit_large  # vit_tiny (ours), vit_small, vit_base, vit_large or vit_giant2
  depth: 0  # ours: the number of blocks, if not the architecture's own
  patch_size: 16
  drop_path_rate: 0.3
  drop_path_uniform: true
  layerscale: 1.0e-05
  ffn_layer: mlp  # or swiglu
  qkv_bias: true
  num_register_tokens: 0
  positions: rope  # ours: or learned, as in DINOv2
  position_grid: 16  # ours: the side of the table of learned positions, in tokens
  rope_rescale_coords: 2.0  # ours: training stretches positions by up to this factor; 1 turns it off
teacher:
  momentum_teacher: 0.992
  final_momentum_teacher: 1.0
  warmup_teacher_temp: 0.04
  teacher_temp: 0.07
  warmup_teacher_temp_epochs: 30.0
optim:
  epochs: 100
  weight_decay: 0.04
  weight_decay_end: 0.4
  base_lr: 0.004  # at a total batch of 1024
  lr: 0.0  # filled in by the scaling rule
  scaling_rule: sqrt_wrt_1024
  warmup_epochs: 10.0
  min_lr: 1.0e-06
  clip_grad: 3.0  # of each submodule's norm; 0 turns it off
  freeze_last_layer_epochs: 1.0
  backbone_lr_mult: 1.0  # ours
  patch_embed_lr_mult: 0.2
  layerwise_decay: 0.9
  adamw_beta1: 0.9
  adamw_beta2: 0.999
crops:
  global_crops_scale: [0.32, 1.0]
  global_crops_size: 224
  local_crops_number: 8
  local_crops_scale: [0.05, 0.32]
  local_crops_size: 96
  gram_teacher_crops_size: 0  # ours: 0 for global_crops_size
gram:  # ours
  use_loss: false
  loss_weight: 1.0
  ckpt: ""  # the Gram teacher, named as student.pretrained_weights is; by default this stage's first teacher
  update_frequency: 10000  # steps until it becomes a copy of the EMA teacher again; 0 for never
  max_updates: 3
distillation:  # ours
  enabled: false
  checkpoint_path: ""  # the frozen teacher, with its heads: a run's folder, a checkpoint or a teacher export
evaluation:
  eval_period_iterations: 12500  # between teacher exports; 0 leaves only the final one
checkpointing:  # ours
  period: 3750
  max_to_keep: 3
