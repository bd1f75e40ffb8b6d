"""More plants in their natural units. Of these, only the gear shaped the learner."""

import sympy
from plant import Levels, Plant, Sines, g, u

charge, polarization = sympy.symbols("charge polarization")
shaft, wind = sympy.symbols("shaft wind")
heading, yaw, rudder = sympy.symbols("heading yaw rudder")
glucose, insulin, gut = sympy.symbols("glucose insulin gut")
motor, motor_rate, load, load_rate = sympy.symbols("motor motor_rate load load_rate")

# The unknown is in h: a 2 Ah cell's open-circuit voltage, against a state of charge that no sensor
# reads. A cycler steers the charge to u. Fractions of full charge, amperes, volts and seconds.
amperes = 6 * (u - charge)
battery = Plant(
    name="battery",
    f={charge: amperes / 7200, polarization: (0.02 * amperes - polarization) / 60},
    h={"terminals": g + polarization + 0.03 * amperes},
    arguments=[charge],
    truth=3.55 + 0.25 * charge + 0.4 * charge**3 - 0.5 * sympy.exp(-charge / 0.08),
    nominal=3.7,
    Q=[2e-9, 2e-8],
    R=[2e-3**2],
    start=[0.5, 0],
    start_std=[0.02, 2e-3],
    dt=20.0,
    rows=1800,
    drive=Levels(0.02, 1, rows=90),
)

# The wind's torque on a turbine of radius 20 m, which is most efficient when its tips move seven
# times as fast as the wind. The input is the mean wind. Rad/s, m/s, newton metres and seconds.
tip_ratio = 20 * shaft / wind
turbine = Plant(
    name="turbine",
    f={shaft: (g - 8000 * shaft**2) / 3e5, wind: (u - wind) / 4},
    h={"tachometer": shaft, "anemometer": wind},
    arguments=[shaft, wind],
    truth=350 * wind**3 / shaft * sympy.exp(-(((tip_ratio - 7) / 5) ** 2)),
    nominal=6e4,
    Q=[2e-5, 0.1],
    R=[0.01**2, 0.5**2],
    start=[2.8, 8],
    start_std=[0.1, 0.5],
    dt=0.5,
    rows=1600,
    drive=Levels(6, 11, rows=30),
)

# The yaw damping of a ship that cannot hold a straight course unaided. An autopilot steers it to
# the heading u. The learner is also offered the heading, which plays no part. Degrees and seconds.
ship = Plant(
    name="ship",
    f={
        heading: yaw,
        yaw: (0.08 * rudder - g) / 40,
        rudder: (30 * sympy.tanh((1.5 * (u - heading) - 40 * yaw) / 30) - rudder) / 4,
    },
    h={"compass": heading, "rudder angle": rudder},
    arguments=[yaw, heading],
    truth=-0.6 * yaw + 3 * yaw**3 + 0.15,
    Q=[0, 1e-5, 0.01],
    R=[0.2**2, 0.3**2],
    start=[0, 0, 0],
    start_std=[2, 0.05, 1],
    dt=1.0,
    rows=2000,
    drive=Levels(-50, 50, rows=110),
)

# The body's uptake of glucose, which unmeasured insulin speeds up. The input is the rate of
# eating. The learner is also offered the gut's content, which plays no part. Mg/dL, mU/L, minutes.
body = Plant(
    name="body",
    f={
        glucose: 2 + gut / 40 - g,
        insulin: (0.002 * glucose**2 - insulin) / 50,
        gut: u - gut / 40,
    },
    h={"monitor": glucose},
    arguments=[glucose, insulin, gut],
    truth=1 + (2 + 0.12 * insulin) * glucose / (220 + glucose),
    nominal=3,
    Q=[0.1, 0.01, 0.1],
    R=[3.0**2],
    start=[140, 40, 60],
    start_std=[10, 4, 10],
    dt=5.0,
    rows=1400,
    drive=Levels(0, 4, rows=18),
)

# The torque through a gear whose teeth have 0.02 rad of play each way. A servo steers the motor to
# the angle u, and the load hangs on a spring. Radians, newton metres and seconds.
twist = motor - load
gear = Plant(
    name="gear",
    f={
        motor: motor_rate,
        motor_rate: (8 * (u - motor) - 0.3 * motor_rate - g) / 0.01,
        load: load_rate,
        load_rate: (g - 2 * load - 0.15 * load_rate) / 0.02,
    },
    h={"motor encoder": motor, "load encoder": load},
    arguments=[motor, load],
    truth=20
    * sympy.Piecewise((twist - 0.02, twist > 0.02), (twist + 0.02, twist < -0.02), (0, True)),
    Q=[0, 0.02, 0, 0.01],
    R=[5e-4**2, 5e-4**2],
    start=[0, 0, 0, 0],
    start_std=[0.005, 0.05, 0.005, 0.05],
    dt=0.005,
    rows=2000,
    drive=Sines(0.06, [0.3, 0.7, 1.7, 2.9]),
)

PLANTS = {plant.name: plant for plant in (battery, turbine, ship, body, gear)}
