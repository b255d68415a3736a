"""The messages: TorchBeast's `rpcenv` as it is, and two more methods for batches. They need no protoc."""

from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "rpcenv.RPCEnvServer"
SINGLE = "StreamingEnv"  # stream Action -> stream Step
DESCRIBE = "Describe"  # Nothing -> Description
BATCH = "StreamingBatch"  # stream Command -> stream BatchStep

MAX_COMMAND_BYTES = 2**20
MAX_STEP_BYTES = 2**28

# Each message's fields, numbered from 1. A star marks a repeated one.
_MESSAGES = {
    "NDArray": "int32 dtype, *int64 shape, bytes data",
    "NestEntry": "string key, ArrayNest value",  # on the wire, a map is a list of these
    "ArrayNest": "NDArray array, *ArrayNest vector, *NestEntry map",
    "Action": "int32 action, ArrayNest nest_action",
    "Step": "ArrayNest observation, float reward, bool done, int32 episode_step, float episode_return",
    "Nothing": "",
    "Description": "string env, *string wrapper, uint32 view_size, bool episodic_life, string engine, "
    "uint32 num_servers, string kind, *uint32 observation_shape, uint32 num_actions, *uint32 grid_shape, "
    "uint32 max_steps, string code, string world, *string field, string task",
    "Open": "uint32 num_envs, *string extras, uint64 first_level, uint32 num_levels, "
    "uint32 max_steps, bool ignore_wins, bool frozen",
    "Command": "Open open, uint64 seed, bytes actions, bool save, bytes restore",
    "BatchStep": "bytes observation, bytes outcome, bytes last_observation, bytes success, string infos, "
    "bytes unscaled",
}


def _message_classes() -> SimpleNamespace:
    file = descriptor_pb2.FileDescriptorProto(name="rpcenv.proto", package="rpcenv", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (kind, label) in enumerate((text.split() for text in fields.split(",") if text), 1):
            field, base = message.field.add(name=label, number=number), kind.lstrip("*")
            field.label = field.LABEL_OPTIONAL if kind == base else field.LABEL_REPEATED
            if base in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".rpcenv.{base}"
            else:
                field.type = getattr(field, f"TYPE_{base.upper()}")
            if kind == "*int64":
                field.options.packed = True
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return SimpleNamespace(**{name: message_factory.GetMessageClass(types[name]) for name in _MESSAGES})


messages = _message_classes()
