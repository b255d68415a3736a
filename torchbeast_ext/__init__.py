from torchbeast_ext import envs
