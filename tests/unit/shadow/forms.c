#include "forms.h"

enum { REGISTER_MODE = 3, LEGACY_MAPS = 4, VEX_MAPS = 3, VEX_PREFIXES = 4, MAX_DRAWS = 100 };

static const char *const PREFIXES[] = {"", "\x66", "\xf3", "\xf2", "\x66\xf3", "\x66\xf2"};
static const char *const ESCAPES[LEGACY_MAPS] = {"", "\x0f", "\x0f\x38", "\x0f\x3a"};

// What may vary within a form.
typedef struct {
    uint8_t first_prefix; // or 0
    uint8_t rxb, mod, reg, rm, vvvv;
    bool is_short_vex;
    uint8_t high, mask; // of EVEX: the fifth bits of reg and vvvv
    bool zeroes;
    uint8_t tail[16]; // SIB, displacement and immediates
} Fields;

static uint8_t *append(uint8_t *at, const char *bytes) {
    while (*bytes)
        *at++ = (uint8_t)*bytes++;
    return at;
}

static bool decode(Encoding *encoding) {
    return decode_instruction(encoding->bytes, sizeof encoding->bytes, CODE_ADDRESS,
                              &encoding->decoded);
}

static bool encode(const Form *form, const Fields *fields, Encoding *encoding) {
    uint8_t *at = encoding->bytes;
    if (fields->first_prefix)
        *at++ = fields->first_prefix;
    unsigned vex = (~fields->vvvv & 15) << 3 | form->has_l << 2 | form->prefixes;
    if (!form->is_vex) {
        at = append(at, PREFIXES[form->prefixes]);
        if (form->has_rex)
            *at++ = 0x40 | form->has_w << 3 | fields->rxb;
        at = append(at, ESCAPES[form->map]);
    } else if (form->is_evex) {
        *at++ = 0x62;
        *at++ = (~fields->rxb & 7) << 5 | (~fields->high & 1) << 4 | form->map;
        *at++ = form->has_w << 7 | vex | 4;
        *at++ = fields->zeroes << 7 | (form->has_512 ? 2 : form->has_l) << 5 | form->has_b << 4 |
                (~fields->high & 2) << 2 | fields->mask;
    } else if (fields->is_short_vex && form->map == 1) {
        *at++ = 0xc5;
        *at++ = (~fields->rxb & 4) << 5 | vex;
    } else {
        *at++ = 0xc4;
        *at++ = (~fields->rxb & 7) << 5 | form->map;
        *at++ = form->has_w << 7 | vex;
    }
    *at++ = form->opcode;
    *at++ = fields->mod << 6 | fields->reg << 3 | fields->rm;
    memcpy(at, fields->tail, sizeof fields->tail);
    return decode(encoding);
}

static uint64_t key_of(const Decoded *decoded) {
    const ZydisDecodedInstruction *info = &decoded->info;
    uint64_t key = hash_mix(info->mnemonic, info->opcode_map << 8 | info->opcode);
    key = hash_mix(key, info->operand_width);
    if (info->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX)
        key = hash_mix(key, 2 * info->avx.vector_length + info->raw.evex.b);
    key = hash_mix(key, info->attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPNE));
    for (int i = 0; i < info->operand_count_visible; i++)
        key = hash_mix(key, decoded->operands[i].type << 16 | decoded->operands[i].size);
    return key;
}

static Fields plain_fields(const Form *form) {
    // The SIB byte and vvvv name other registers than `reg` does, as a gather needs.
    return (Fields){.mod = form->in_memory ? 0 : REGISTER_MODE,
                    .reg = form->reg,
                    .rm = form->rm,
                    .vvvv = form->uses_vvvv ? 7 : 0,
                    .mask = form->is_masked,
                    .tail = {(form->reg ^ 1) << 3}};
}

typedef struct {
    Rig *rig;
    Map seen;
    Forms forms;
} Search;

static void consider(Search *search, Form form) {
    Fields fields = plain_fields(&form);
    Encoding encoding;
    if (!encode(&form, &fields, &encoding))
        return;
    const ZydisDecodedInstruction *info = &encoding.decoded.info;
    // A prefix or an escape in the place of the opcode gives a form that is found elsewhere.
    if (info->opcode != form.opcode || info->opcode_map != form.map)
        return;
    form.key = key_of(&encoding.decoded);
    form.mnemonic = info->mnemonic;
    MapValue *is_kept = map_insert(&search->seen, form.key);
    assert_non_null(is_kept);
    if (is_kept->number)
        return;
    rig_load_code(search->rig, encoding.bytes, info->length);
    if (rig_interprets(search->rig))
        is_kept->number = list_push(&search->forms, form);
}

// The rest of ModRM can be part of the opcode.
static void search_opcodes(Search *search, Form form) {
    for (unsigned opcode = 0; opcode < 256; opcode++) {
        form.opcode = (uint8_t)opcode;
        for (form.reg = 0; form.reg < 8; form.reg++) {
            form.in_memory = true;
            form.rm = 4;
            consider(search, form);
            form.in_memory = false;
            for (form.rm = 0; form.rm < (!form.is_vex && form.map == 1 ? 8 : 1); form.rm++)
                consider(search, form);
        }
    }
}

Forms forms_find(Rig *rig) {
    Search search = {.rig = rig};
    for (int map = 0; map < LEGACY_MAPS; map++)
        for (size_t prefixes = 0; prefixes < COUNT_OF(PREFIXES); prefixes++)
            for (int w = 0; w < 2; w++)
                search_opcodes(
                    &search,
                    (Form){.map = map, .prefixes = (uint8_t)prefixes, .has_rex = w, .has_w = w});
    for (int map = 1; map <= VEX_MAPS; map++)
        for (int prefixes = 0; prefixes < VEX_PREFIXES; prefixes++)
            for (int bits = 0; bits < 8; bits++)
                search_opcodes(&search, (Form){.is_vex = true,
                                               .map = map,
                                               .prefixes = prefixes,
                                               .uses_vvvv = !(bits & 4),
                                               .has_w = bits & 2,
                                               .has_l = bits & 1});
    // A gather needs a mask, and some other instructions allow none.
    for (int bits = 0; rig_has_extended_state() && bits < 16 * 3 * VEX_PREFIXES * VEX_MAPS; bits++)
        search_opcodes(&search, (Form){.is_vex = true,
                                       .is_evex = true,
                                       .is_masked = bits & 1,
                                       .has_b = bits & 2,
                                       .uses_vvvv = !(bits & 4),
                                       .has_w = bits & 8,
                                       .has_l = bits / 16 % 3 == 1,
                                       .has_512 = bits / 16 % 3 == 2,
                                       .prefixes = bits / 48 % VEX_PREFIXES,
                                       .map = 1 + bits / 48 / VEX_PREFIXES});
    map_free(&search.seen);
    return search.forms;
}

static Fields random_fields(const Form *form, Random *random) {
    static const uint8_t FIRST_PREFIXES[] = {0xf0, 0x64, 0x65, 0x2e, 0x67, 0x66, 0xf2, 0xf3};
    Fields fields = {.first_prefix = one_in(random, 6) ? random_item(random, FIRST_PREFIXES) : 0};
    fields.rxb = random_below(random, 8);
    fields.mod = form->in_memory ? random_below(random, REGISTER_MODE) : REGISTER_MODE;
    fields.reg = one_in(random, 4) ? form->reg : random_below(random, 8);
    fields.rm = one_in(random, 4) ? form->rm : random_below(random, 8);
    fields.vvvv = random_below(random, 16);
    fields.is_short_vex = one_in(random, 2);
    fields.high = one_in(random, 2) ? random_below(random, 4) : 0;
    fields.mask = one_in(random, 2) ? random_below(random, MASK_COUNT) : 0;
    fields.zeroes = fields.mask && one_in(random, 2);
    // Operands that are the same register make the idioms, and the mistakes of order.
    if (!form->in_memory && one_in(random, 5)) {
        fields.rm = fields.reg;
        fields.rxb = fields.rxb & 4 ? 5 : 0;
    }
    if (one_in(random, 3))
        fields.vvvv = one_in(random, 2) ? fields.rm | (fields.rxb & 1) << 3
                                        : fields.reg | (fields.rxb & 4) << 1;
    if (!form->uses_vvvv)
        fields.vvvv = 0;
    for (size_t i = 0; i < sizeof fields.tail; i++)
        fields.tail[i] = (uint8_t)random_bits(random);
    return fields;
}

static void draw_immediate(Random *random, Encoding *encoding) {
    static const int64_t EDGES[] = {0, 1, -1, 2, 4, 8, 12, 16, 31, 32, 32, 32, 63, 64, 127, -128};
    const struct ZydisDecodedInstructionRawImm_ *raw = &encoding->decoded.info.raw.imm[0];
    if (raw->size == 0 || one_in(random, 2))
        return;
    memcpy(encoding->bytes + raw->offset, &random_item(random, EDGES), raw->size / 8);
    assert_true(decode(encoding));
}

void form_draw(const Form *form, Random *random, Encoding *encoding) {
    for (int i = 0; i < MAX_DRAWS; i++) {
        Form varied = *form;
        varied.has_rex |= one_in(random, 2);
        varied.has_w ^= one_in(random, 8);
        varied.has_l ^= one_in(random, 8);
        Fields fields = random_fields(form, random);
        if (encode(&varied, &fields, encoding) && key_of(&encoding->decoded) == form->key) {
            draw_immediate(random, encoding);
            return;
        }
    }
    Fields fields = plain_fields(form);
    assert_true(encode(form, &fields, encoding));
}

const ZydisDecodedOperand *encoding_memory_operand(const Encoding *encoding) {
    const Decoded *decoded = &encoding->decoded;
    for (int i = 0; i < decoded->info.operand_count_visible; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            return &decoded->operands[i];
    return NULL;
}

void encoding_complain(const Encoding *encoding, const char *format, ...) {
    const Decoded *decoded = &encoding->decoded;
    ZydisFormatter formatter;
    char text[128];
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterFormatInstruction(&formatter, &decoded->info, decoded->operands,
                                    decoded->info.operand_count_visible, text, sizeof text,
                                    CODE_ADDRESS, NULL);
    fprintf(stderr, "%s (", text);
    for (int i = 0; i < decoded->info.length; i++)
        fprintf(stderr, "%02x", encoding->bytes[i]);
    fputs("): ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}
