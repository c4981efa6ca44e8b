// float16 for the emulator: conversions only, so a kernel cannot do arithmetic in 16 bits.
struct __half {
  unsigned short bits;

  explicit __half(float x) {
    float size = fabsf(x);
    if (!(size < 65520)) {
      bits = isnan(x) ? 0x7e00 : 0x7c00;
    } else {  // rounding up to the next power of two carries into the exponent by itself
      int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
      bits = ((exponent + 14) << 10) + int(nearbyintf(ldexpf(size, 10 - exponent)));
    }
    if (signbit(x)) bits |= 0x8000;
  }

  explicit operator float() const {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf(fraction, -24)
                                 : ldexpf(1024 + fraction, exponent - 25);
    return bits & 0x8000 ? -size : size;
  }
};
