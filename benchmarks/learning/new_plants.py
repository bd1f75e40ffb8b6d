"""Plants that were written after the learner's last change, and scored once."""

import sympy
from plant import Levels, Plant, g, u

car, wheel, upper, lower, gap, speed = sympy.symbols("car wheel upper lower gap speed")
prey, hunters, glow, case = sympy.symbols("prey hunters glow case")

# A tyre's grip, which saturates with its slip. Both speeds are in m/s.
traction = Plant(
    name="traction",
    f={car: g - 0.4 * car, wheel: 6 * (u - wheel) - 3 * g},
    h={"radar": car, "tachometer": wheel},
    arguments=[car, wheel],
    truth=6 * sympy.tanh((wheel - car) / 1.5),
    Q=[0.01, 0.05],
    R=[0.05**2, 0.03**2],
    start=[6, 7],
    start_std=[0.3, 0.3],
    dt=0.02,
    rows=1500,
    drive=Levels(3, 14, rows=50),
)

# The flow through a pipe between two tanks, of which the first has no gauge. Metres and minutes.
tanks = Plant(
    name="tanks",
    f={upper: u - g - 0.1 * upper, lower: g - 0.5 * lower},
    h={"gauge": lower},
    arguments=[upper, lower],
    truth=0.8 * (upper - lower) / ((upper - lower) ** 2 + 0.01) ** 0.25,
    nominal=0.4,
    Q=[1e-5, 1e-5],
    R=[0.004**2],
    start=[1.2, 0.9],
    start_std=[0.05, 0.05],
    dt=0.1,
    rows=1500,
    drive=Levels(0.1, 1.2, rows=40),
)

# A magnet's pull on a sprung armature, by the gap and the current. Millimetres, amperes, seconds.
solenoid = Plant(
    name="solenoid",
    f={gap: speed, speed: 900 * (4 - gap) - 12 * speed - g},
    h={"gap": gap},
    arguments=[gap, u],
    truth=9000 * u**2 / (gap + 1) ** 2,
    Q=[0, 20.0],
    R=[0.01**2],
    start=[3.8, 0],
    start_std=[0.05, 1],
    dt=0.004,
    rows=1500,
    drive=Levels(0.1, 1.3, rows=30),
)

# How much each hunter eats, which levels off. The hunters' own number plays no part. Years.
predation = Plant(
    name="predation",
    f={prey: prey * (u - 0.4 * prey) - g * hunters, hunters: hunters * (0.8 * g - 0.45)},
    h={"prey count": prey, "hunter count": hunters},
    arguments=[prey, hunters],
    truth=1.2 * prey / (1.3 + prey),
    nominal=0.5,
    Q=[1e-4, 1e-4],
    R=[0.03**2, 0.03**2],
    start=[1.2, 1.2],
    start_std=[0.1, 0.1],
    dt=0.1,
    rows=1200,
    drive=Levels(0.8, 1.5, rows=60),
)

# A pyrometer reads a furnace's glow and its own case, and a thermocouple only roughly. Kelvin.
pyrometer = Plant(
    name="pyrometer",
    f={glow: glow + 0.03 * (u - glow), case: case + 0.01 * (200 + 0.15 * glow - case)},
    h={"thermocouple": glow, "thermistor": case, "millivolts": g},
    arguments=[glow, case],
    truth=2e-11 * (glow**4 - case**4) * (1 - 0.004 * (case - 320)),
    Q=[1.0, 0.01],
    R=[8.0**2, 0.2**2, 0.05**2],
    start=[850, 325],
    start_std=[10, 2],
    dt=1.0,
    rows=1200,
    drive=Levels(600, 1150, rows=60),
    continuous=False,
)

PLANTS = {plant.name: plant for plant in (traction, tanks, solenoid, predation, pyrometer)}
