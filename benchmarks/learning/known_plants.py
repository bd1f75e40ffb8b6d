"""The plants on which the learner was developed, each in its natural units."""

import sympy
from plant import Levels, Plant, Sines, g, u

angle, rate, x, v, c, T = sympy.symbols("angle rate x v c T")

# Friction in three parts (dry, viscous, air), with only the angle measured. Radians and seconds.
pendulum = Plant(
    name="pendulum",
    f={angle: rate, rate: u - 9.81 * sympy.sin(angle) - g},
    h={"encoder": angle},
    arguments=[rate],
    truth=sympy.tanh(rate / 0.3) + 0.2 * rate + 0.1 * rate * sympy.sqrt(rate**2 + 1e-6),
    Q=[0, 5e-4],
    R=[0.02**2],
    start=[0, 0],
    start_std=[0.1, 0.1],
    dt=0.05,
    rows=2000,
    drive=Sines(1.5, [0.11, 0.23, 0.37, 0.53, 0.79]),
)

# A spring that stiffens, in SI units. The learner is also offered v, which plays no part.
duffing = Plant(
    name="duffing",
    f={x: v, v: (u - 800 * x - 4 * v - g) / 0.5},
    h={"position": x},
    arguments=[x, v],
    truth=2e6 * x**3,
    Q=[0, 2e-3],
    R=[2e-4**2],
    start=[0, 0],
    start_std=[1e-3, 0.03],
    dt=0.005,
    rows=1500,
    drive=Sines(3, [1.3, 3.1, 5.3, 6.7, 8.9]),
)

# The unknown is no sum of a function of x and a function of v.
vanderpol = Plant(
    name="vanderpol",
    f={x: v, v: u - x + g},
    h={"position": x},
    arguments=[x, v],
    truth=1.5 * (1 - x**2) * v,
    Q=[0, 2e-3],
    R=[0.05**2],
    start=[1, 0],
    start_std=[0.2, 0.2],
    dt=0.1,
    rows=1000,
    drive=Sines(0.6, [0.05, 0.13, 0.29, 0.41]),
)

# A stirred tank's reaction rate, with the concentration unmeasured. Mol/L, kelvin and minutes.
cstr = Plant(
    name="cstr",
    f={c: 1 - c - g * c, T: 350 - T + 60 * g * c + 2.09 * (u - T)},
    h={"temperature": T},
    arguments=[T],
    truth=sympy.exp(8750 * (1 / 350 - 1 / T)),
    nominal=0.5,
    Q=[1e-5, 0.1],
    R=[0.3**2],
    start=[0.5, 350],
    start_std=[0.05, 2],
    dt=0.05,
    rows=1200,
    drive=Levels(322, 346, rows=40),
)

# The unknown is in h: a precise thermometer's distortion, shown up by a noisy, unbiased one. °C.
sensor = Plant(
    name="sensor",
    f={T: T + 0.05 * (u - T)},
    h={"coarse": T, "fine": T + g},
    arguments=[T],
    truth=3 * sympy.tanh((T - 60) / 12) - 0.002 * (T - 60) ** 2,
    Q=[0.2**2],
    R=[1.0, 0.05**2],
    start=[60],
    start_std=[3],
    dt=1.0,
    rows=1000,
    drive=Levels(20, 100, rows=40),
    continuous=False,
)

# An oscillator with nothing left to learn. Millimetres and seconds.
zero = Plant(
    name="zero",
    f={x: v, v: u - 25 * x - 1.5 * v - g},
    h={"position": x},
    arguments=[v],
    truth=sympy.Float(0),
    error_unit=50,
    Q=[0, 100.0],
    R=[0.5**2],
    start=[0, 0],
    start_std=[2, 10],
    dt=0.04,
    rows=1000,
    drive=Sines(150, [0.2, 0.5, 0.9, 1.4]),
)

PLANTS = {plant.name: plant for plant in (pendulum, duffing, vanderpol, cstr, sensor, zero)}
