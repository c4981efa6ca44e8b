// bfloat16 for the emulator: the upper half of a float32, rounded to nearest even.
struct __nv_bfloat16 {
  unsigned short bits;

  explicit __nv_bfloat16(float x) {
    unsigned whole;
    memcpy(&whole, &x, sizeof x);
    bits = isnan(x) ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return __int_as_float(unsigned(bits) << 16); }
};
