// The blocks of a nest and the ways between them. A call is followed one level deep, which is
// enough for memcpy and memset.
#include "replay/recoder.h"
#include "shadow/aside.h"

enum {
    MAX_VERSIONS = 20000,
    MAX_EXITS = CODE_BYTES / 2 / EXIT_BYTES,
    INSTRUCTION_ROOM = 1024,
    MAX_SKIPPED = 8
};
enum { IF_NOT_EQUAL = 5, CALLER_SAVED = 0x0fc7 };

_Noreturn void recoder_refuse(Recoder *recoder, const char *reason) {
    // A function that cannot be replayed may have no need to be.
    uint64_t site = recoder->state.kinds.return_address;
    if (reason && site && !map_find(&recoder->aside_calls, site) &&
        map_insert(&recoder->aside_calls, site))
        reason = NULL;
    recoder->refusal = reason;
    longjmp(*recoder->stop, 1);
}

_Noreturn void recoder_begin_again(Recoder *recoder) {
    recoder_refuse(recoder, NULL);
}

void blocks_begin(Recoder *recoder) {
    FOR_BOTH (recoder, code)
        code->length = 0;
    recoder->exits.count = recoder->versions.count = recoder->sites.count = 0;
    recoder->words.count = recoder->value_pages.count = recoder->literals.count = 0;
    map_free(&recoder->versions_by_address);
    map_free(&recoder->words_by_address);
    map_free(&recoder->scalars);
    recoder->used_frame_registers = recoder->used_vectors = 0;
    recoder->calls.count = 0;
    recoder->state = (State){0};
    machine_end_aside(recoder->machine);
    recoder->computes = recoder->chooses = recoder->calls_functions = recoder->has_vex = false;
}

Exit *blocks_add_exit(Recoder *recoder, ExitKind kind, const size_t sites[CODE_COUNT]) {
    size_t number = recoder->exits.count;
    if (number == MAX_EXITS)
        recoder_refuse(recoder, "its code is too large");
    recoder_require(recoder,
                    list_push(&recoder->exits, (Exit){.kind = kind, .state = recoder->state}));
    Exit *exit = list_last(&recoder->exits);
    for (int i = 0; i < CODE_COUNT; i++) {
        Code stub = {recoder->codes[i].bytes, CODE_BYTES / 2 + number * EXIT_BYTES};
        exit->sites[i] = sites[i];
        exit->resumes[i] = recoder->codes[i].length;
        if (sites[i])
            encode_aim(&recoder->codes[i], sites[i], stub.length);
        encode_leave(&stub, offsetof(Context, exit), (uint32_t)number,
                     offsetof(Context, leave_address));
    }
    return exit;
}

static Exit *leave_if(Recoder *recoder, int condition, ExitKind kind) {
    size_t sites[] = {encode_jump(&recoder->codes[0], condition),
                      encode_jump(&recoder->codes[1], condition)};
    return blocks_add_exit(recoder, kind, sites);
}

static void jump_if(Recoder *recoder, int condition, uint64_t address) {
    bool stays = recoder->state.kinds.return_address ||
                 machine_nest_place(recoder->machine, address).nest == recoder->nest;
    leave_if(recoder, condition, stays ? EXIT_TO_BLOCK : EXIT_FROM_NEST)->address = address;
}

// It must not change the flags.
static void count_turn(Recoder *recoder, int step) {
    Code *code = &recoder->codes[TRACE_CODE];
    encode_general(code, MOV_STORE, 8, RCX, CONTEXT(saved_general));
    for (int i = 1; i >= 0; i--) {
        Rm clock = in_context(offsetof(Context, clocks) + sizeof(uint64_t) * (size_t)i);
        encode_general(code, MOV_LOAD, 8, RCX, clock);
        encode_general(code, LEA, 8, RCX, (Rm){AS_ADDRESS, 0, RCX, NO_REGISTER, 0, step});
        encode_general(code, MOV_STORE, 8, RCX, clock);
    }
    encode_general(code, MOV_LOAD, 4, RCX, in_register(RCX));
    size_t site = encode_jump_on_rcx(code, true);
    blocks_add_exit(recoder, EXIT_TO_WAIT, (size_t[]){site, 0});
    encode_general(code, MOV_LOAD, 8, RCX, CONTEXT(saved_general));
}

// The same for the loops of a function that is called, which the interpreter does not count.
static void spend_fuel(Recoder *recoder) {
    Code *code = &recoder->codes[TRACE_CODE];
    encode_general(code, MOV_STORE, 8, RCX, CONTEXT(saved_general));
    encode_general(code, MOV_LOAD, 4, RCX, CONTEXT(fuel));
    encode_general(code, LEA, 4, RCX, (Rm){AS_ADDRESS, 0, RCX, NO_REGISTER, 0, -16});
    encode_general(code, MOV_STORE, 4, RCX, CONTEXT(fuel));
    size_t site = encode_jump_on_rcx(code, true);
    blocks_add_exit(recoder, EXIT_TO_WAIT, (size_t[]){site, 0});
    encode_general(code, MOV_LOAD, 8, RCX, CONTEXT(saved_general));
}

static void decode_at(Recoder *recoder, uint64_t address) {
    size_t size =
        machine_read_bytes(recoder->machine, address, recoder->bytes, sizeof recoder->bytes);
    if (!decode_instruction(recoder->bytes, size, address, &recoder->decoded))
        recoder_refuse(recoder, "it has an instruction that cannot be decoded");
    FOR_BOTH (recoder, code)
        if (code->length > CODE_BYTES / 2 - INSTRUCTION_ROOM)
            recoder_refuse(recoder, "its code is too large");
}

static uint64_t next_address(const Recoder *recoder) {
    return recoder->decoded.address + recoder->decoded.info.length;
}

static uint64_t relative_target(const Recoder *recoder) {
    return next_address(recoder) + recoder->decoded.operands[0].imm.value.u;
}

static bool uses_vectors(const Decoded *decoded) {
    for (int i = 0; i < decoded->info.operand_count; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
            decode_vector_number(decoded->operands[i].reg.value) >= 0)
            return true;
    return false;
}

// Both sides of a branch on tensor data count, if one is empty and the other only sets registers.
static void join_sides(Recoder *recoder, uint64_t address, uint64_t meeting) {
    static const char BRANCHES[] = "it branches on tensor data";
    int condition = recoder->decoded.info.opcode & 0xf;
    for (int count = 0; address != meeting; count++) {
        decode_at(recoder, address);
        const Decoded *decoded = &recoder->decoded;
        const ZydisDecodedOperand *target = &decoded->operands[0];
        int number = target->type == ZYDIS_OPERAND_TYPE_REGISTER
                         ? decode_vector_number(target->reg.value)
                         : -1;
        if (count == MAX_SKIPPED || number < 0 ||
            !(target->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) ||
            !(recoder->state.kinds.vector_keys >> number & 1) ||
            machine_nest_place(recoder->machine, address).starts_block)
            recoder_refuse(recoder, BRANCHES);
        bool is_wide = ZydisRegisterGetClass(target->reg.value) == ZYDIS_REGCLASS_YMM;
        encode_vector(&recoder->codes[PASS_CODE], VMOVUPS_STORE, is_wide, number, 0,
                      CONTEXT(outgoing));
        recode_vector(recoder);
        if (!(recoder->state.kinds.vector_keys >> number & 1))
            recoder_refuse(recoder, BRANCHES);
        arithmetic_join_test(recoder, number, is_wide, condition);
        recoder->state.vectors[number] = NO_ORIGIN;
        address = next_address(recoder);
    }
    jump_if(recoder, ALWAYS, meeting);
}

static void recode_branch(Recoder *recoder) {
    const ZydisDecodedInstruction *info = &recoder->decoded.info;
    uint8_t row = info->opcode & 0xf0;
    if (info->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY || (row != 0x70 && row != 0x80))
        recoder_refuse(recoder, "it has an unusual kind of branch");
    if (info->cpu_flags->tested & recoder->state.kinds.flags) {
        join_sides(recoder, next_address(recoder), relative_target(recoder));
        return;
    }
    if (recoder->state.kinds.return_address && relative_target(recoder) <= recoder->decoded.address)
        spend_fuel(recoder);
    jump_if(recoder, info->opcode & 0xf, relative_target(recoder));
    jump_if(recoder, ALWAYS, next_address(recoder));
}

// At the first instruction of a block the context has the value of `rm`. Later turns must agree.
static uint64_t pin_value(Recoder *recoder, Rm rm) {
    uint64_t value = recoder->context->general[rm.where == IN_REGISTER ? rm.number : 0];
    if (rm.where == IN_CONTEXT)
        memcpy(&value, (const char *)recoder->context + rm.displacement, sizeof value);
    int spare = rm.where == IN_REGISTER && rm.number == RAX ? RCX : RAX;
    FOR_BOTH (recoder, code) {
        encode_general(code, MOV_STORE, 8, spare, CONTEXT(saved_general));
        encode_load_number(code, spare, value);
        encode_general(code, CMP_LOAD, 8, spare, rm);
        encode_general(code, MOV_LOAD, 8, spare, CONTEXT(saved_general));
    }
    recoder->state.kinds.flags = STATUS_FLAG_BITS;
    leave_if(recoder, IF_NOT_EQUAL, EXIT_ASTRAY);
    return value;
}

static uint64_t indirect_target(Recoder *recoder) {
    static const char STEERS[] = "a jump may depend on tensor data, or goes through a table";
    const ZydisDecodedOperand *operand = &recoder->decoded.operands[0];
    Rm rm = in_register(decode_general_number(operand->reg.value));
    if (recoder->decoded.info.mnemonic != ZYDIS_MNEMONIC_CALL &&
        !recoder->state.kinds.return_address)
        recoder_refuse(recoder, STEERS);
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        MemoryPlace place = places_locate(recoder, operand);
        // A shared library reaches a function pointer by way of its address.
        if (!place.fixed && place.window.base != NO_REGISTER && place.window.index == NO_REGISTER)
            place.fixed = pin_value(recoder, in_register(place.window.base)) +
                          (uint64_t)operand->mem.disp.value;
        Origin origin;
        if (places_holding(recoder, &place, &origin) == HOLDS_KEY)
            recoder_refuse(recoder, STEERS);
        rm = places_load(recoder, &place, true);
    } else if (rm.number == RSP) {
        recoder_refuse(recoder, STEERS);
    } else {
        places_check_general(recoder, rm.number, 8, STEERS);
    }
    return pin_value(recoder, rm);
}

static bool apply_function(Recoder *recoder, uint64_t address) {
    enum { FIRST_IDENTITY = 7 };
    FunctionShape shape = machine_function_shape(recoder->machine, address);
    if (shape.lanes == 0)
        return false;
    State *state = &recoder->state;
    for (int i = 0; i < VECTOR_COUNT; i++) {
        if (state->kinds.vector_keys >> i & 1)
            continue;
        if (i < shape.arguments)
            recoder_refuse(recoder,
                           "it mixes tensor data with numbers that it makes from integers");
        FOR_BOTH (recoder, code)
            encode_vector(code, VXORPS, false, i, i, in_register(i));
    }
    arithmetic_emit(recoder, (Arithmetic){.is_scalar = shape.lanes == 1,
                                          .is_wide = shape.lanes == VECTOR_LANES,
                                          .source_count = shape.arguments,
                                          .sources = {in_register(0), in_register(1)},
                                          .effect = CHOOSES,
                                          .how.identity = FIRST_IDENTITY + shape.identity});
    memset(state->vectors, 0, sizeof state->vectors);
    state->kinds.vector_keys = UINT16_MAX;
    state->kinds.general_keys &= ~CALLER_SAVED;
    state->kinds.low_bytes &= ~CALLER_SAVED;
    state->kinds.murky |= CALLER_SAVED;
    state->kinds.flags = STATUS_FLAG_BITS;
    recoder->calls_functions = true;
    return true;
}

static void leave_function(Recoder *recoder) {
    uint64_t address = recoder->state.kinds.return_address;
    if (address == 0)
        recoder_refuse(recoder, "it returns from within a loop");
    recoder->state.kinds.return_address = 0;
    jump_if(recoder, ALWAYS, address);
}

static void recode_transfer(Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    Kinds *kinds = &recoder->state.kinds;
    bool is_call = decoded->info.mnemonic == ZYDIS_MNEMONIC_CALL;
    bool is_direct = decoded->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    if (decoded->info.operand_width != 64 ||
        decoded->info.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
        (is_call && kinds->return_address))
        recoder_refuse(recoder, "it calls a function that is no simple copy");
    uint64_t target = is_direct ? relative_target(recoder) : indirect_target(recoder);
    if (is_call && map_find(&recoder->aside_calls, next_address(recoder))) {
        Exit *exit = leave_if(recoder, ALWAYS, EXIT_TO_CALL);
        exit->address = target;
        exit->return_address = next_address(recoder);
        return;
    }
    if (is_call)
        kinds->return_address = next_address(recoder);
    if ((is_call || !is_direct) && apply_function(recoder, target)) {
        leave_function(recoder);
        return;
    }
    if (!is_call && kinds->return_address && target <= decoded->address)
        spend_fuel(recoder);
    jump_if(recoder, ALWAYS, target);
}

static void recode_string(Recoder *recoder) {
    const ZydisDecodedInstruction *info = &recoder->decoded.info;
    bool copies = (info->opcode & 0xfe) == 0xa4;
    if (!(info->attributes & ZYDIS_ATTRIB_HAS_REP) || (!copies && (info->opcode & 0xfe) != 0xaa) ||
        info->address_width != 64 || (info->attributes & ZYDIS_ATTRIB_HAS_SEGMENT))
        recoder_refuse(recoder, "it has an instruction that does more than compute");
    size_t size = info->operand_width / 8;
    int used[] = {RCX, RDI, copies ? RSI : RAX};
    for (int i = 0; i < 3; i++) {
        places_check_general(recoder, used[i], used[i] == RAX ? size : 8,
                             "an address may depend on tensor data");
        if (used[i] != RAX)
            recode_note_general(recoder, &recoder->state, used[i], 64, false, NO_ORIGIN);
    }
    leave_if(recoder, ALWAYS, copies ? EXIT_TO_COPY : EXIT_TO_FILL)->size = size;
}

static bool does_nothing(const ZydisDecodedInstruction *info) {
    return info->meta.category == ZYDIS_CATEGORY_NOP ||
           info->meta.category == ZYDIS_CATEGORY_WIDENOP ||
           info->meta.category == ZYDIS_CATEGORY_PREFETCH ||
           info->mnemonic == ZYDIS_MNEMONIC_ENDBR64 || info->mnemonic == ZYDIS_MNEMONIC_SFENCE;
}

// False at the end of the block.
static bool recode_instruction(Recoder *recoder, bool is_first) {
    const Decoded *decoded = &recoder->decoded;
    switch (decoded->info.meta.category) {
    case ZYDIS_CATEGORY_COND_BR: recode_branch(recoder); return false;
    case ZYDIS_CATEGORY_RET:
        if (decoded->info.opcode != 0xc3)
            recoder_refuse(recoder, "it has an unusual kind of branch");
        leave_function(recoder);
        return false;
    case ZYDIS_CATEGORY_CALL:
    case ZYDIS_CATEGORY_UNCOND_BR:
        if (is_first || decoded->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            recode_transfer(recoder);
        else
            jump_if(recoder, ALWAYS, decoded->address);
        return false;
    case ZYDIS_CATEGORY_STRINGOP: recode_string(recoder); return true;
    default: break;
    }
    if (does_nothing(&decoded->info))
        return true;
    recoder->has_vex |= decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX;
    void (*recode)(Recoder *) = uses_vectors(decoded) ? recode_vector : recode_general;
    if (decoded->info.mnemonic == ZYDIS_MNEMONIC_VZEROUPPER)
        recode_copy(recoder, NULL);
    else if (stack_pointer_is_needed(recoder))
        stack_pointer_lend(recoder, recode);
    else
        recode(recoder);
    return true;
}

static void recode_block(Recoder *recoder, uint64_t address) {
    bool is_in_nest = !recoder->state.kinds.return_address;
    if (is_in_nest && machine_nest_place(recoder->machine, address).starts_turn)
        count_turn(recoder, 256 / TURNS_IN_TICK);
    for (bool is_first = true;; is_first = false) {
        if (!is_first && is_in_nest && machine_nest_place(recoder->machine, address).starts_block) {
            jump_if(recoder, ALWAYS, address);
            return;
        }
        decode_at(recoder, address);
        address = next_address(recoder);
        if (!recode_instruction(recoder, is_first))
            return;
    }
}

static const Version *find_version(const Recoder *recoder, uint64_t address, const Kinds *kinds) {
    const MapValue *latest = map_find(&recoder->versions_by_address, address);
    for (size_t number = latest ? latest->number : 0; number != 0;) {
        const Version *version = &recoder->versions.items[number - 1];
        if (memcmp(&version->kinds, kinds, sizeof *kinds) == 0)
            return version;
        number = version->earlier;
    }
    return NULL;
}

const Version *blocks_enter(Recoder *recoder, uint64_t address, const State *state) {
    const Version *known = find_version(recoder, address, &state->kinds);
    if (known)
        return known;
    if (recoder->versions.count == MAX_VERSIONS)
        recoder_refuse(recoder, "its code is too large");
    recoder->state = *state;
    MapValue *latest = map_insert(&recoder->versions_by_address, address);
    recoder_require(
        recoder, latest && list_push(&recoder->versions,
                                     (Version){address,
                                               state->kinds,
                                               {recoder->codes[0].length, recoder->codes[1].length},
                                               latest->number}));
    latest->number = recoder->versions.count;
    recode_block(recoder, address);
    recoder->state = (State){0};
    return list_last(&recoder->versions);
}

const Version *blocks_link(Recoder *recoder, size_t number) {
    Exit exit = recoder->exits.items[number];
    const Version *version = find_version(recoder, exit.address, &exit.state.kinds);
    // A new block takes the place of a jump to it that was the last thing translated.
    bool falls_through = !version && exit.sites[0] == recoder->codes[0].length;
    for (int i = 0; falls_through && i < CODE_COUNT; i++) {
        recoder->codes[i].length -= JUMP_BYTES;
        recoder->exits.items[number].sites[i] = 0;
    }
    if (!version)
        version = blocks_enter(recoder, exit.address, &exit.state);
    for (int i = 0; !falls_through && i < CODE_COUNT; i++)
        encode_aim(&recoder->codes[i], exit.sites[i], version->starts[i]);
    return version;
}
