// A pass over protobuf's wire format. protobuf-c recurses without a limit and gives no reasons.
#include "import/file.h"

enum { MAX_NESTING = 100, MAX_FIELD_NUMBER = (1 << 29) - 1 };

static const char CUT_SHORT[] = "it is truncated or damaged, since a field is cut short";
static const char MALFORMED[] = "it is not in ONNX's protobuf format";

typedef struct {
    const uint8_t *at, *end;
} Cursor;

static const char *read_varint(Cursor *cursor, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (cursor->at == cursor->end)
            return CUT_SHORT;
        uint8_t byte = *cursor->at++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return NULL;
    }
    return MALFORMED;
}

static const char *read_payload(Cursor *cursor, uint64_t wire_type, Cursor *payload) {
    uint64_t size = 0;
    const char *problem = NULL;
    switch (wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: return read_varint(cursor, &size);
    case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
    case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: problem = read_varint(cursor, &size); break;
    default: return MALFORMED;
    }
    if (problem || size > (uint64_t)(cursor->end - cursor->at))
        return problem ? problem : CUT_SHORT;
    *payload = (Cursor){cursor->at, cursor->at + size};
    cursor->at += size;
    return NULL;
}

static const char *check_message(const ProtobufCMessageDescriptor *type, Cursor cursor, int depth) {
    if (depth > MAX_NESTING)
        return "its messages are nested too deeply";
    uint64_t seen = 0;
    while (cursor.at < cursor.end) {
        uint64_t key;
        Cursor payload = {0};
        const char *problem = read_varint(&cursor, &key);
        if (problem || key >> 3 == 0 || key >> 3 > MAX_FIELD_NUMBER)
            return problem ? problem : MALFORMED;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, key >> 3);
        bool is_message = field && field->type == PROTOBUF_C_TYPE_MESSAGE;
        if (is_message && (key & 7) != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            return MALFORMED;
        problem = read_payload(&cursor, key & 7, &payload);
        if (!problem && is_message)
            problem = check_message(field->descriptor, payload, depth + 1);
        if (problem)
            return problem;
        if (is_message && field->label != PROTOBUF_C_LABEL_REPEATED) {
            // protobuf-c would merge the two, in quadratic time. No exporter writes that.
            uint64_t bit = UINT64_C(1) << (field - type->fields) % 64;
            if (seen & bit)
                return "a part of it occurs twice";
            seen |= bit;
        }
    }
    return NULL;
}

const char *source_wire_problem(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                                size_t size) {
    return check_message(type, (Cursor){bytes, bytes + size}, 0);
}
